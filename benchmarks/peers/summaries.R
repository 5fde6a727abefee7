# The measures of an estimand and their Monte Carlo errors in plain R, by rsimsum's formulas.
# That is less work than Calibrant's: medians get no error, and there are no tail checks, intervals or stored rows.
# SimDesign's bias, RMSE and ECR give errors only by bootstrap, which is far slower.
# Usage: Rscript summaries.R FILE, or Rscript summaries.R SCENARIOS REPLICATES
# Prints CPU seconds; for a file also the first bias and the first paired difference, each with its error.
arguments <- commandArgs(trailingOnly = TRUE)
seconds <- function(work) sum(system.time(work)[1:2])
average <- function(x) c(mean(x), sd(x) / sqrt(length(x)))
share <- function(x) c(p <- mean(x), sqrt(p * (1 - p) / length(x)))

measures <- function(b, se, truth) {
  n <- length(b)
  error <- b - truth
  half <- qnorm(0.975) * se
  bias <- average(error)
  mse <- average(error^2)
  variance <- average(se^2)
  empirical <- bias[2] * sqrt(n)
  ratio <- sqrt(variance[1]) / empirical
  rbind(
    bias = bias, mean = bias + c(truth, 0), relative_bias = bias / truth, mse = mse,
    median = c(median(b), NA), median_absolute_error = c(median(abs(error)), NA),
    empirical_se = empirical * c(1, 1 / sqrt(2 * (n - 1))),
    model_se = c(sqrt(variance[1]), variance[2] / (2 * sqrt(variance[1]))),
    model_se_error = 100 * c(ratio - 1, ratio * sqrt((variance[2] / variance[1])^2 / 4 + 1 / (2 * (n - 1)))),
    rmse = c(sqrt(mse[1]), mse[2] / (2 * sqrt(mse[1]))),
    coverage = share(abs(error) <= half), bias_eliminated_coverage = share(abs(error - bias[1]) <= half),
    width = average(2 * half)
  )
}

if (length(arguments) == 2) {
  size <- as.numeric(arguments)
  cells <- replicate(size[1], rnorm(size[2], 0.5, 0.2), simplify = FALSE)
  one <- function(b) rbind(measures(b, rep(0.2, length(b)), 0.5), success = share(b > 0.4))
  cat(seconds(write.csv(do.call(rbind, lapply(cells, one)), "summary.csv")), "\n")
  quit()
}

scenario <- function(fits) {
  methods <- lapply(split(fits, fits$method), function(x) x[order(x$i), ])
  errors <- lapply(methods, function(x) x$b - 0.5)
  covers <- lapply(methods, function(x) abs(x$b - 0.5) <= qnorm(0.975) * x$se)
  rbind(
    do.call(rbind, lapply(methods, function(x) measures(x$b, x$se, 0.5))),
    bias_difference = average(errors[[2]] - errors[[1]]),
    mse_difference = average(errors[[2]]^2 - errors[[1]]^2),
    coverage_difference = average(covers[[2]] - covers[[1]])
  )
}
taken <- seconds({
  fits <- read.csv(arguments[1], colClasses = c("integer", "integer", "factor", "numeric", "numeric"))
  found <- do.call(rbind, lapply(split(fits, fits$n), scenario))
  write.csv(found, "summary.csv")
})
cat(taken, format(c(found["bias", ], found["bias_difference", ]), digits = 12), "\n")
