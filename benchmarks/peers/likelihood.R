# The jobs of benchmarks/likelihood.py. Usage: Rscript likelihood.R JOB N REPLICATES
# Prints the CPU seconds per fit, then the root mean variance of the treatment's coefficient.
suppressMessages(library(survival))
arguments <- commandArgs(trailingOnly = TRUE)
job <- arguments[1]
n <- as.integer(arguments[2])
set.seed(1)

generate <- function(replicate) {
  arm <- rep(0:1, length.out = n)
  x <- rnorm(n)
  death <- rexp(n, 0.06 * exp(-0.35 * arm))
  lost <- runif(n, 10, 40)
  eta <- 0.5 * x - 0.35 * arm
  data.frame(
    arm, x, time = pmin(death, lost), whole = floor(pmin(death, lost)), died = death <= lost,
    site = sample(3, n, TRUE, c(0.5, 0.3, 0.2)), responds = rbinom(n, 1, plogis(eta)), y = rnorm(n, eta)
  )
}
fit <- switch(job,
  "cox" = function(trial) coxph(Surv(time, died) ~ arm, trial),
  "cox-tied-stratified" = function(trial) coxph(Surv(whole, died) ~ arm + x + strata(site), trial),
  "logistic" = function(trial) glm(responds ~ arm + x, binomial, trial),
  "linear" = function(trial) lm(y ~ arm + x, trial)
)

trials <- lapply(seq_len(as.integer(arguments[3])), generate)
invisible(fit(trials[[1]]))
spent <- system.time(variances <- sapply(trials, function(trial) vcov(fit(trial))["arm", "arm"]))
cat((spent[["user.self"]] + spent[["sys.self"]]) / length(trials), sqrt(mean(variances)), "\n")
