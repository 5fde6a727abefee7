# The jobs of benchmarks/borrowing.py in R. Usage: Rscript borrowing.R JOB PARTICIPANTS REPLICATES_OR_DRAWS
# Prints the CPU seconds for the prior or for one trial, then the prior's mean or the mean standard error.
arguments <- commandArgs(trailingOnly = TRUE)
job <- arguments[1]
n <- as.integer(arguments[2])
count <- as.integer(arguments[3])
suppressMessages(library(if (job == "history") "rstanarm" else "survival", character.only = TRUE))
set.seed(1)

# The posterior alone: no mixture is fitted to it. The spread has an exponential prior with mean 0.5.
history <- function() {
  trials <- data.frame(trial = 1:6, size = c(60, 120, 45, 90, 150, 80), events = c(17, 41, 10, 31, 39, 26))
  fit <- stan_glmer(cbind(events, size - events) ~ (1 | trial), trials, binomial, prior_intercept = normal(0, 2),
                    prior_covariance = decov(scale = 0.5), warmup = 400, iter = 400 + count / 4, refresh = 0)
  draws <- as.matrix(fit)
  mean(plogis(rnorm(count, draws[, 1], sqrt(draws[, ncol(draws)]))))
}

trial <- function() {
  x <- matrix(rnorm(3 * n), n)
  a <- rbinom(n, 1, plogis(-1 + 0.3 * rowSums(x)))
  death <- rexp(n, exp(0.3 * (x[, 1] + x[, 2])))
  died <- death <= 1
  score <- glm.fit(cbind(1, x), a, family = binomial())$fitted.values
  if (job == "cox") {
    weight <- ifelse(a == 1, 1, score / (1 - score))
    return(sqrt(vcov(coxph(Surv(pmin(death, 1), died) ~ a, weights = weight, robust = TRUE))[1]))
  }
  stratum <- cut(score, quantile(score[a == 1], 0:5 / 5), include.lowest = TRUE)
  weight <- ifelse(a == 1, 1, 8 / table(stratum[a == 0])[stratum])
  shapes <- 1 + cbind(tapply(weight * died, stratum, sum), tapply(weight * !died, stratum, sum))
  rate <- colMeans(matrix(rbeta(5 * 4000, shapes[, 1], shapes[, 2]), 5))
  c(sd(rate), quantile(rate, c(0.025, 0.975)), mean(rate < 0.7))[1]
}

began <- proc.time()
figure <- if (job == "history") history() else sqrt(mean(replicate(count, trial())^2))
seconds <- sum((proc.time() - began)[1:2])
cat(if (job == "history") seconds else seconds / count, figure, "\n")
