"""Valid studies: Hypothesis draws a `Design`, and `study_of` writes it out."""
