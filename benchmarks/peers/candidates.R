# Two jobs of benchmarks/candidates.py. Usage: Rscript candidates.R match|entropy REPLICATES N
# Prints the CPU seconds per replicate, then the mean estimate and its Monte Carlo error.
suppressMessages({library(MatchIt); library(sandwich)})
arguments <- commandArgs(trailingOnly = TRUE)
n <- as.integer(arguments[3])

matched <- function(x, a, y) {
  data <- data.frame(x, a, y)
  matching <- matchit(a ~ X1 + X2 + X3 + X4, data)
  balance <- summary(matching, un = FALSE, pair.dist = FALSE)
  fit <- lm(y ~ a, match_data(matching, data = data))
  c(coef(fit)[2], sqrt(vcovCL(fit, cluster = ~subclass)[2, 2]), balance$sum.matched)
}

# The dual problem by BFGS, with the balance table but no standard error.
entropy <- function(x, a, y) {
  centred <- sweep(x[a == 0, ], 2, colMeans(x[a == 1, ]))
  shares <- function(b) proportions(exp(drop(centred %*% b)))
  dual <- optim(numeric(4), function(b) log(sum(exp(centred %*% b))), function(b) drop(shares(b) %*% centred),
                method = "BFGS", control = list(reltol = 1e-12))
  w <- replace(a / sum(a), a == 0, shares(dual$par))
  signed <- w * (2 * a - 1)
  ks <- apply(x, 2, function(term) max(abs(cumsum(signed[order(term)]))))
  ratio <- diag(cov(x[a == 1, ])) / diag(cov.wt(x[a == 0, ], w[a == 0])$cov)
  c(sum(signed * y), drop(signed %*% x) / apply(x, 2, sd), ks, ratio, 1 / sum(w[a == 0]^2), quantile(w, c(0.95, 0.99, 1)))
}

one <- function() {
  x <- matrix(rnorm(4 * n), n)
  a <- rbinom(n, 1, plogis(drop(x %*% c(0.5, 0.4, -0.3, 0.2)) - 1.2))
  y <- rnorm(n, a + x[, 1] + x[, 2])
  (if (arguments[1] == "match") matched else entropy)(x, a, y)[1]
}

set.seed(1)
invisible(replicate(3, one()))
replicates <- as.integer(arguments[2])
seconds <- system.time(estimates <- replicate(replicates, one()))
cat(sum(seconds[1:2]) / replicates, mean(estimates), sd(estimates) / sqrt(replicates), "\n")
