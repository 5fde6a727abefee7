# The job of benchmarks/propensity.py in SimDesign. Usage: Rscript propensity.R discrete|continuous REPLICATES
# Prints the CPU seconds per replicate, then the wrong model's mean max_smd and its bias.
suppressMessages(library(SimDesign))
arguments <- commandArgs(trailingOnly = TRUE)
discrete <- arguments[1] == "discrete"

Generate <- function(condition, fixed_objects) {
  n <- condition$n
  if (discrete) {
    x <- matrix(rbinom(2 * n, 1, 0.5), n)
    terms <- cbind(x, x[, 1] * x[, 2])
    p <- plogis(drop(terms %*% c(1.2, 0.8, 1.5)) - 2)
  } else {
    x <- matrix(rnorm(4 * n), n)
    terms <- cbind(x, x[, 1] * x[, 2])
    p <- plogis(drop(terms %*% c(0.5, 0.4, -0.3, 0.2, 0.4)) - 0.5)
  }
  a <- rbinom(n, 1, p)
  list(terms = terms, p = p, a = a, y = rnorm(n, a + x[, 1] + x[, 2] + 2 * x[, 1] * x[, 2]))
}

Analyse <- function(condition, dat, fixed_objects) {
  a <- dat$a
  terms <- dat$terms
  squares <- terms^2
  spread <- if (discrete) sqrt(colMeans(terms) * (1 - colMeans(terms))) else apply(terms, 2, sd)
  orders <- if (!discrete) apply(terms, 2, order)
  one <- function(design) {
    score <- if (is.null(design)) dat$p else glm.fit(design, a, family = binomial())$fitted.values
    w <- a / score + (1 - a) / (1 - score)
    arms <- cbind(a * w / sum(a * w), (1 - a) * w / sum((1 - a) * w))
    means <- crossprod(terms, arms)
    variances <- crossprod(squares, arms) - means^2
    smd <- (means[, 1] - means[, 2]) / spread
    signed <- arms[, 1] - arms[, 2]
    ks <- if (discrete) abs(smd * spread) else apply(orders, 2, function(at) max(abs(cumsum(signed[at]))))
    outcome <- drop(crossprod(dat$y, arms))
    influence <- arms[, 1] * (dat$y - outcome[1]) - arms[, 2] * (dat$y - outcome[2])
    if (!is.null(design)) {
      information <- crossprod(design, design * (score * (1 - score)))
      moved <- solve(information, crossprod(design, influence * (score - a)))
      influence <- influence + (a - score) * drop(design %*% moved)
    }
    c(max_smd = max(abs(smd)), estimate = outcome[1] - outcome[2], se = sqrt(sum(influence^2)), smd = smd,
      means = means, ks = ks, ratio = variances[, 1] / variances[, 2], ess = 1 / colSums(arms^2),
      weight = quantile(w, c(0.95, 0.99, 1), names = FALSE), mean_weight = mean(w),
      extreme = sum(score < 0.05 | score > 0.95), error = mean(abs(score - dat$p)),
      imbalance = max(abs(smd)) > 0.1, large = max(w) > 20)
  }
  c(oracle = one(NULL), correct = one(cbind(1, terms)), omitted = one(cbind(1, terms[, -ncol(terms)])))
}

Summarise <- function(condition, results, fixed_objects) colMeans(results)

run <- function(replicates) {
  runSimulation(createDesign(n = 1000), replicates, Generate, Analyse, Summarise,
                seed = 1, verbose = FALSE, progress = FALSE, save = FALSE, store_results = TRUE)
}
invisible(run(5))
replicates <- as.integer(arguments[2])
seconds <- system.time(found <- run(replicates))
cat(sum(seconds[1:2]) / replicates, found$omitted.max_smd, found$omitted.estimate - 1, "\n")
