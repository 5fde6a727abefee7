"""The largest input that is accepted. Each limit is far above real use, and is checked before any work."""

PARTICIPANTS = 10_000_000
REPLICATES = 100_000_000
LOOKS = 1_000  # of one analysis
SCENARIOS = 20_000
VECTOR_LENGTH = 10_000
VISITS = 30  # of a multi_normal
VALUES_PER_COLUMN = 100_000_000  # participants times vector length
EXPRESSION_DEPTH = 250
NESTED_DRAWS = 20
EXPRESSION_SIZE = 20_000  # terms, once derived lines are written out
STUDY_BYTES = 2_000_000  # also once YAML aliases are written out
STUDY_VALUES = 200_000  # once YAML aliases are written out
STUDY_DEPTH = 30
DATA_BYTES = 500_000_000
DATA_CELLS = 50_000_000  # rows times columns of a data file
