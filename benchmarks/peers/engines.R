# The jobs of benchmarks/engines.py in R. Usage: Rscript engines.R known|unknown|rstanarm REPLICATES
# Prints CPU seconds per replicate.
arguments <- commandArgs(trailingOnly = TRUE)
replicates <- as.integer(arguments[2])
seconds <- function(work) sum(system.time(work)[1:2])

if (arguments[1] == "rstanarm") {
  suppressMessages(library(rstanarm))
  one <- function() {
    trial <- data.frame(arm = rep(0:1, 100), x1 = rnorm(200), x2 = rnorm(200), x3 = rbinom(200, 1, 0.5))
    trial$y <- with(trial, rbinom(200, 1, plogis(-1 + 0.5 * arm + 0.6 * x1 - 0.4 * x2 + 0.3 * x3)))
    prior <- student_t(3, 0, 2.5)
    summary(stan_glm(y ~ ., binomial, trial, prior = prior, prior_intercept = prior, chains = 4, iter = 1400,
                     warmup = 400, adapt_delta = 0.8, cores = 1, refresh = 0, mean_PPD = FALSE))
  }
  invisible(one())
  cat(seconds(for (i in seq_len(replicates)) one()) / replicates, "\n")
  quit()
}

suppressMessages(library(SimDesign))
Generate <- function(condition, fixed_objects) {
  arm <- rep(0:1, condition$n / 2)
  list(arm = arm, y = rnorm(condition$n, 10 + condition$tau * arm, 4))
}

# The posterior in closed form. With an unknown SD, least squares stands in for it, which is less work than ours.
Analyse <- function(condition, dat, fixed_objects) {
  if (arguments[1] == "known") {
    variance <- 64 / condition$n
    difference <- mean(dat$y[dat$arm == 1]) - mean(dat$y[dat$arm == 0])
  } else {
    fit <- summary(lm(dat$y ~ dat$arm))$coefficients
    variance <- fit[2, 2]^2
    difference <- fit[2, 1]
  }
  shrinkage <- 4 / (4 + variance)
  estimate <- shrinkage * difference
  se <- sqrt(shrinkage * variance)
  c(estimate = estimate, se = se, low = estimate - 1.959964 * se, high = estimate + 1.959964 * se,
    success = pnorm(estimate / se) > 0.975)
}

Summarise <- function(condition, results, fixed_objects) {
  c(bias = bias(results$estimate, condition$tau), rmse = RMSE(results$estimate, condition$tau),
    se = mean(results$se), success = mean(results$success),
    coverage = ECR(as.matrix(results[, c("low", "high")]), condition$tau))
}

design <- createDesign(n = c(100, 400), tau = c(0, 1.5))
taken <- seconds(runSimulation(design, replicates, Generate, Analyse, Summarise, verbose = FALSE, progress = FALSE,
                               save = FALSE))
cat(taken / replicates / nrow(design), "\n")
