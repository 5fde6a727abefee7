# The jobs of benchmarks/propensity.py in SimDesign. Usage: Rscript propensity.R JOB N COVARIATES COHORT REPLICATES
# Prints the CPU seconds per replicate, then the wrong model's mean estimate and its Monte Carlo error.
suppressMessages(library(SimDesign))
library(splines)
arguments <- commandArgs(trailingOnly = TRUE)
job <- arguments[1]
n <- as.integer(arguments[2])
covariates <- as.integer(arguments[3])

# What the candidates of one treatment share: the terms to balance, with their SDs and orders.
described <- function(terms) {
  if (job == "discrete") return(list(terms = terms, squares = terms, sd = sqrt(colMeans(terms) * (1 - colMeans(terms)))))
  list(terms = terms, squares = terms^2, sd = apply(terms, 2, sd), orders = apply(terms, 2, order))
}
baseline <- function(x) {
  main <- if (job == "splines") cbind(1, bs(x[, 1], df = 5), bs(x[, 2], df = 5), poly(x[, 3], 2), scale(x[, 4])) else cbind(1, x)
  c(described(cbind(x, x[, 1] * x[, 2])), list(correct = cbind(main, x[, 1] * x[, 2]), omitted = main))
}
cohort <- if (job == "cohort") baseline(as.matrix(read.csv(arguments[4])))
treated <- function(step, logit) c(step, list(p = plogis(logit), a = rbinom(n, 1, plogis(logit))))

Generate <- function(condition, fixed_objects) {
  step <- if (job == "cohort") cohort else
    baseline(matrix(if (job == "discrete") rbinom(2 * n, 1, 0.5) else rnorm(covariates * n), n))
  x <- step$terms
  both <- x[, covariates + 1]
  step <- treated(step, if (job == "discrete") drop(x %*% c(1.2, 0.8, 1.5)) - 2 else
    drop(x[, 1:4] %*% c(0.5, 0.4, -0.3, 0.2)) + 0.4 * both - 0.5)
  mean <- step$a + x[, 1] + x[, 2] + 2 * both
  if (job != "time") return(list(steps = list(step), y = rnorm(n, mean)))
  l <- rnorm(n, 0.5 * x[, 1] - 0.5 * step$a)
  later <- c(described(cbind(x[, 1], step$a, l)), list(correct = cbind(1, step$a, l), omitted = cbind(1, step$a, x[, 1])))
  later <- treated(later, 0.6 * l + 0.6 * step$a - 0.3)
  list(steps = list(step, later), y = rnorm(n, mean + l + later$a))
}

balance <- function(step, score, w) {
  a <- step$a
  arms <- cbind(a * w / sum(a * w), (1 - a) * w / sum((1 - a) * w))
  means <- crossprod(step$terms, arms)
  variances <- crossprod(step$squares, arms) - means^2
  smd <- (means[, 1] - means[, 2]) / step$sd
  signed <- arms[, 1] - arms[, 2]
  ks <- if (job == "discrete") abs(smd * step$sd) else apply(step$orders, 2, function(at) max(abs(cumsum(signed[at]))))
  c(max_smd = max(abs(smd)), smd = smd, means = means, ks = ks, ratio = variances[, 1] / variances[, 2],
    ess = 1 / colSums(arms^2), extreme = sum(score < 0.05 | score > 0.95), error = mean(abs(score - step$p)),
    imbalance = max(abs(smd)) > 0.1)
}

Analyse <- function(condition, dat, fixed_objects) {
  one <- function(name) {
    scores <- lapply(dat$steps, function(step)
      if (name == "oracle") step$p else glm.fit(step[[name]], step$a, family = binomial())$fitted.values)
    w <- always <- never <- free <- 1
    for (t in seq_along(scores)) {
      a <- dat$steps[[t]]$a
      w <- w * (a / scores[[t]] + (1 - a) / (1 - scores[[t]])) * if (job == "att") scores[[t]] else 1
      always <- always * a
      never <- never * (1 - a)
    }
    if (job == "att" && name != "oracle") {
      cuts <- quantile(w, c(0.01, 0.99), names = FALSE)
      free <- w >= cuts[1] & w <= cuts[2]
      w <- pmin(pmax(w, cuts[1]), cuts[2])
    }
    arms <- cbind(always * w / sum(always * w), never * w / sum(never * w))
    outcome <- drop(crossprod(dat$y, arms))
    influence <- known <- arms[, 1] * (dat$y - outcome[1]) - arms[, 2] * (dat$y - outcome[2])
    if (name != "oracle") for (t in seq_along(scores)) {
      design <- dat$steps[[t]][[name]]
      a <- dat$steps[[t]]$a
      score <- scores[[t]]
      slope <- if (job == "att") (1 - a) * free else score - a
      moved <- solve(crossprod(design, design * (score * (1 - score))), crossprod(design, known * slope))
      influence <- influence + (a - score) * drop(design %*% moved)
    }
    c(estimate = outcome[1] - outcome[2], se = sqrt(sum(influence^2)), mean_weight = mean(w), large = max(w) > 20,
      weight = quantile(w, c(0.95, 0.99, 1), names = FALSE), at = unlist(Map(balance, dat$steps, scores, list(w)), use.names = FALSE))
  }
  c(oracle = one("oracle"), correct = one("correct"), omitted = one("omitted"))
}

Summarise <- function(condition, results, fixed_objects) c(colMeans(results), spread = sd(results$omitted.estimate))

run <- function(replicates) {
  runSimulation(createDesign(n = n), replicates, Generate, Analyse, Summarise,
                seed = 1, verbose = FALSE, progress = FALSE, save = FALSE, store_results = TRUE)
}
invisible(run(2))
replicates <- as.integer(arguments[5])
seconds <- system.time(found <- run(replicates))
cat(sum(seconds[1:2]) / replicates, found$omitted.estimate, found$spread / sqrt(replicates), "\n")
