# The logistic job of benchmarks/engines.py in rstanarm. Usage: Rscript engines.R REPLICATES
# Prints CPU seconds per replicate.
suppressMessages(library(rstanarm))
replicates <- as.integer(commandArgs(trailingOnly = TRUE)[1])

one <- function() {
  trial <- data.frame(arm = rep(0:1, 100), x1 = rnorm(200), x2 = rnorm(200), x3 = rbinom(200, 1, 0.5))
  trial$y <- with(trial, rbinom(200, 1, plogis(-1 + 0.5 * arm + 0.6 * x1 - 0.4 * x2 + 0.3 * x3)))
  prior <- student_t(3, 0, 2.5)
  summary(stan_glm(y ~ ., binomial, trial, prior = prior, prior_intercept = prior, chains = 4, iter = 1400,
                   warmup = 400, adapt_delta = 0.8, cores = 1, refresh = 0, mean_PPD = FALSE))
}

invisible(one())
cat(sum(system.time(for (i in seq_len(replicates)) one())[1:2]) / replicates, "\n")
