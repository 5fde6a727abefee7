# The jobs of benchmarks/conjugate.py in SimDesign. Usage: Rscript conjugate.R JOB REPLICATES
# Prints CPU seconds per replicate, then the success rate, the bias and the mean width of the interval.
# Each posterior is written for its one model, from sufficient statistics, with no check of its accuracy.
suppressMessages(library(SimDesign))
arguments <- commandArgs(trailingOnly = TRUE)
job <- arguments[1]
replicates <- as.integer(arguments[2])
n <- switch(job, covariates = 500, large = 1e5, beta = 150, predictive = 200, 250)
covariates <- switch(job, covariates = 20, adjusted = 3, 0)
tau <- if (job == "beta") 0.15 else 16 / sqrt(n)
arm <- if (job == "beta") rep(c(0, 1, 1), n / 3) else rep(0:1, n / 2)
steps <- seq(-6, 8, by = 0.7)  # of log(sigma) around its estimate, in standard errors

# The posterior of the effect is a mixture of normals: list(weight, mean, sd).
normalised <- function(log_weight) {
  weight <- exp(log_weight - max(log_weight))
  weight / sum(weight)
}

above_zero <- function(fit) sum(fit$weight * pnorm(fit$mean / fit$sd))

described <- function(fit, success = above_zero(fit) > 0.975) {
  estimate <- sum(fit$weight * fit$mean)
  se <- sqrt(sum(fit$weight * (fit$sd^2 + (fit$mean - estimate)^2)))
  quantile <- function(level) {
    q <- estimate + qnorm(level) * se
    while (length(fit$weight) > 1) {
      z <- (q - fit$mean) / fit$sd
      excess <- sum(fit$weight * pnorm(z)) - level
      q <- q - excess / sum(fit$weight * dnorm(z) / fit$sd)
      if (abs(excess) < 1e-4) break
    }
    q
  }
  c(estimate = estimate, se = se, low = quantile(0.025), high = quantile(0.975), success = success)
}

arm_means <- function(y) .rowMeans(y, 2, length(y) / 2)

known_sd <- function(y) {
  variance <- 64 / n
  shrinkage <- 4 / (4 + variance)
  means <- arm_means(y)
  list(weight = 1, mean = shrinkage * (means[2] - means[1]), sd = sqrt(shrinkage * variance))
}

normal_mixture <- function(y) {
  means <- arm_means(y)
  noise <- 32 / n
  prior <- c(0.6, 4)^2
  control <- 10.5 + prior / (prior + noise) * (means[1] - 10.5)
  variance <- noise + prior * noise / (prior + noise)
  evidence <- dnorm(means[1], 10.5, sqrt(prior + noise), TRUE) + dnorm(means[2], control, sqrt(4 + variance), TRUE)
  shrinkage <- 4 / (4 + variance)
  list(weight = normalised(log(c(0.8, 0.2)) + evidence), mean = shrinkage * (means[2] - control),
       sd = sqrt(shrinkage * variance))
}

# On a grid of sigma, for one trial or for a vector of them: a row each.
on_grid <- function(difference, squares, size) {
  sigma2 <- tcrossprod(squares / size, exp(steps * sqrt(2 / size)))
  variance <- 4 * sigma2 / size
  shrinkage <- 4 / (4 + variance)
  log_weight <- -(size - 3) / 2 * log(sigma2 * size / squares) - squares / (2 * sigma2) + size / 2 - sigma2 / 200 +
    (log(shrinkage) - shrinkage * difference^2 / 4) / 2
  weight <- exp(log_weight)
  list(weight = weight / .rowSums(weight, length(squares), length(steps)), mean = shrinkage * difference,
       sd = sqrt(shrinkage * variance), sigma2 = sigma2)
}

unknown_sd <- function(y) {
  means <- arm_means(y)
  on_grid(means[2] - means[1], sum((y - means)^2), length(y))
}

# From the cross-products of cbind(1, arm, x, y).
regression <- function(products, size) {
  last <- nrow(products)
  prior <- c(1000, 2, rep(5, covariates))
  axes <- eigen(products[-last, -last] * tcrossprod(prior), symmetric = TRUE)
  z <- drop(crossprod(axes$vectors, products[-last, last] * prior))
  squares <- products[last, last] - sum(z^2 / axes$values)
  sigma2 <- squares / (size - last) * exp(steps * sqrt(2 / size))
  shares <- 1 / outer(axes$values, sigma2, "+")
  log_weight <- (colSums(log(shares)) - (size - last) * log(sigma2) - squares / sigma2 -
                   drop((z^2 / axes$values) %*% shares)) / 2 - sigma2 / 200
  loadings <- axes$vectors[2, ] * prior[2]
  list(weight = normalised(log_weight), mean = drop((loadings * z) %*% shares),
       sd = sqrt(drop(loadings^2 %*% shares) * sigma2))
}

five_looks <- function(fit_at) {
  for (size in n / 5 * 1:4) {
    if (above_zero(fit <- fit_at(size)) > 0.995) return(described(fit, TRUE))
  }
  described(fit_at(n))
}

# 128 futures, doubled up to 16,384 while the threshold is in doubt. Each future's participants are drawn.
futile <- function(seen, fit) {
  rest <- n - length(seen)
  so_far <- arm_means(seen)
  hits <- done <- 0
  repeat {
    count <- min(max(done, 128), 4096)
    at <- sample.int(length(steps), count, TRUE, fit$weight)
    sigma <- sqrt(fit$sigma2[at])
    effect <- rnorm(count, fit$mean[at], fit$sd[at])
    control <- rnorm(count, mean(seen) - effect / 2, sigma / sqrt(length(seen)))
    y0 <- rnorm(count * rest / 2, control, sigma)
    y1 <- rnorm(count * rest / 2, control + effect, sigma)
    mean0 <- (so_far[1] + .rowMeans(y0, count, rest / 2)) / 2
    mean1 <- (so_far[2] + .rowMeans(y1, count, rest / 2)) / 2
    squares <- sum(seen^2) + .rowSums(y0^2 + y1^2, count, rest / 2) - n / 2 * (mean0^2 + mean1^2)
    final <- on_grid(mean1 - mean0, squares, n)
    hits <- hits + sum(rowSums(final$weight * pnorm(final$mean / final$sd)) > 0.975)
    done <- done + count
    if (done >= 16384 || abs(hits / done - 0.1) >= 3 * sqrt(0.09 / done) + 1 / done) return(hits / done < 0.1)
  }
}

# P(p1 - p0 < q) by the trapezoid rule over the log odds of p0.
beta_mixture <- function(y) {
  controls <- sum(y[arm == 0])
  a0 <- c(12, 1) + controls
  b0 <- c(36, 1) + n / 3 - controls
  weight <- normalised(log(c(0.8, 0.2)) + lbeta(a0, b0) - lbeta(c(12, 1), c(36, 1)))
  a1 <- 1 + sum(y) - controls
  b1 <- 2 + 2 * n / 3 - a1
  p0 <- plogis(log(a0[2] / b0[2]) + sqrt(1 / a0[2] + 1 / b0[2]) * seq(-8, 8, by = 0.25))
  mass <- (weight[1] * dbeta(p0, a0[1], b0[1]) + weight[2] * dbeta(p0, a0[2], b0[2])) * p0 * (1 - p0)
  mass <- mass / sum(mass)
  below <- function(q) sum(mass * pbeta(p0 + q, a1, b1))
  estimate <- a1 / (a1 + b1) - sum(mass * p0)
  se <- sqrt(a1 * b1 / (a1 + b1)^2 / (a1 + b1 + 1) + sum(mass * p0^2) - sum(mass * p0)^2)
  quantile <- function(level) uniroot(function(q) below(q) - level, estimate + se * (qnorm(level) + c(-1, 1)), tol = 1e-6)$root
  c(estimate = estimate, se = se, low = quantile(0.025), high = quantile(0.975), success = below(0) < 0.025)
}

Generate <- function(condition, fixed_objects) {
  if (job == "beta") return(rbinom(n, 1, 0.25 + tau * arm))
  if (!covariates) return(rnorm(n, 10 + tau * 0:1, 4))
  x <- matrix(rnorm(n * covariates), n)
  cbind(1, arm, x, rnorm(n, 10 + tau * arm + rowSums(x), 4))
}

Analyse <- function(condition, dat, fixed_objects) {
  switch(job,
    known = , large = described(known_sd(dat)),
    unknown = described(unknown_sd(dat)),
    covariates = described(regression(crossprod(dat), n)),
    beta = beta_mixture(dat),
    mixture = described(normal_mixture(dat)),
    looks = five_looks(function(size) unknown_sd(dat[1:size])),
    adjusted = five_looks(function(size) regression(crossprod(dat[1:size, ]), size)),
    predictive = {
      fit <- unknown_sd(seen <- dat[1:(n / 2)])
      if (futile(seen, fit)) described(fit, FALSE) else described(unknown_sd(dat))
    }
  )
}

Summarise <- function(condition, results, fixed_objects) {
  c(success = mean(results$success), bias = bias(results$estimate, tau), width = mean(results$high - results$low),
    rmse = RMSE(results$estimate, tau), se = mean(results$se),
    coverage = ECR(as.matrix(results[, c("low", "high")]), tau))
}

set.seed(1)
taken <- system.time(found <- runSimulation(createDesign(n = n), replicates, Generate, Analyse, Summarise,
                                            verbose = FALSE, progress = FALSE, save = FALSE))
cat(sum(taken[1:2]) / replicates, found$success, found$bias, found$width, "\n")
