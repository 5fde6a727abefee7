# The figures of summary.csv and contrasts.csv in plain R, by the formulas of docs/methods.md: each measure with its
# Monte Carlo error, its 95% interval and the screen for a heavy tail. It is written for estimates that are all there,
# so it checks no input, audits no failures and stores no rows.
# Usage: Rscript summaries.R FILE OUT, for a CSV file of two methods, or
#        Rscript summaries.R FOLDER OUT, for a run with one file of doubles for each scenario, column after column.
# Writes the figures to OUT, and prints the CPU seconds.
arguments <- commandArgs(trailingOnly = TRUE)
Z <- qnorm(0.975)

# A figure is its value, its error and interval, and each replicate's influence, which contrasts need.
size <- function(u) sqrt(drop(crossprod(u)))
smooth <- function(value, u, lowest = -Inf) {
  n <- length(u)
  scale <- sqrt(n / (n - 1))
  error <- scale * size(u)
  half <- qt(0.975, n - 1) * error
  list(row = c(value, error, max(value - half, lowest), value + half), u = u, scale = scale)
}
average <- function(x, lowest = -Inf) {
  m <- sum(x) / length(x)
  smooth(m, (x - m) / length(x), lowest)
}
root <- function(square) {
  value <- sqrt(square$row[1])
  smooth(value, square$u / (2 * value), 0)
}
jackknife_sd <- function(x) {
  n <- length(x)
  squares <- (x - sum(x) / n)^2
  total <- sum(squares)
  without <- sqrt((total - squares * (n / (n - 1))) / (n - 2))
  smooth(sqrt(total / (n - 1)), (sum(without) / n - without) * ((n - 1) / n), 0)
}
share <- function(hits, extra = NULL) {
  n <- length(hits)
  p <- sum(hits) / n
  u <- (hits - p) / n
  error <- alone <- sqrt(p * (1 - p) / n)
  if (!is.null(extra)) error <- size(u <- u + extra)
  s <- (if (alone > 0) Z * error / alone else Z)^2 / n
  wilson <- (p + s / 2 + c(-1, 1) * sqrt(s * p * (1 - p) + s^2 / 4)) / (1 + s)
  list(row = c(p, error, wilson), u = u, scale = 1)
}

known_ranks <- new.env()
ranks <- function(n, p) {
  key <- paste(n, p)
  if (is.null(known_ranks[[key]])) {
    reach <- 5 * sqrt(n * p * (1 - p)) + 2
    edges <- max(floor(n * p - reach), 0):min(ceiling(n * p + reach), n)
    rank <- (n - 1) * p + 1
    weights <- diff(pbeta(edges / n, rank, n + 1 - rank))
    ends <- c(qbinom(0.025, n, p), n + 1 - qbinom(0.025, n, 1 - p))
    known_ranks[[key]] <- list(rank = rank, near = edges[-1], weights = weights / sum(weights), ends = ends)
  }
  known_ranks[[key]]
}
maritz_jarrett <- function(x, p, ordered = sort.int(x, method = "radix")) {
  at <- ranks(length(x), p)
  below <- ordered[floor(at$rank)]
  value <- below + at$rank %% 1 * (ordered[ceiling(at$rank)] - below)
  near <- ordered[at$near] - value
  error <- sqrt(sum(at$weights * (near - sum(at$weights * near))^2))
  beyond <- x > below
  u <- beyond - sum(beyond) / length(x)
  scale <- sqrt(length(x) / (length(x) - 1))
  list(row = c(value, scale * error, ordered[at$ends]), u = u * if (error > 0) error / size(u) else 0, scale = scale)
}
suspect_tail <- function(average) max(abs(range(average$u)))^2 > max(0.05, 25 / length(average$u)) * size(average$u)^2

estimand <- function(b, se, low, high, truth) {
  error <- b - truth
  covers <- function(target) low <= target & target <= high
  mean <- average(b)
  bias <- average(error)
  mse <- average(error^2, 0)
  empirical <- jackknife_sd(error)
  model <- root(average(se^2))
  ratio <- model$row[1] / empirical$row[1]
  step <- 2 * size(bias$u)
  centre <- truth + bias$row[1]
  slope <- (sum(covers(centre + step)) - sum(covers(centre - step))) / length(b) / (2 * step)
  if (suspect_tail(mean) || suspect_tail(bias)) warning("a tail may be heavy")
  figures <- list(
    truth = average(truth), mean = mean, median = maritz_jarrett(b, 0.5), bias = bias,
    relative_bias = if (truth[1] != 0) average(error / truth),
    empirical_se = empirical, model_se = model,
    model_se_error = smooth(100 * (ratio - 1), (model$u - ratio * empirical$u) * (100 / empirical$row[1]), -100),
    mse = mse, rmse = root(mse), median_absolute_error = maritz_jarrett(abs(error), 0.5),
    coverage = share(covers(truth)), bias_eliminated_coverage = share(covers(centre), slope * bias$u),
    width = average(high - low, 0)
  )
  figures[lengths(figures) > 0]
}
distribution <- function(x) {
  ordered <- sort.int(x, method = "radix")
  quantiles <- lapply(c(q05 = 0.05, median = 0.5, q95 = 0.95), maritz_jarrett, x = x, ordered = ordered)
  c(list(mean = average(x), sd = jackknife_sd(x)), quantiles)
}
rate <- function(hits) list(rate = share(hits))
statuses <- function(b) list(converged = rate(is.finite(b)), failed = rate(!is.finite(b)))
flat <- function(quantities) unlist(quantities, recursive = FALSE)
rows <- function(figures) vapply(figures, `[[`, numeric(4), "row")

difference <- function(later, first) {
  value <- later$row[1] - first$row[1]
  error <- later$scale * size(later$u - first$u)
  half <- qt(0.975, length(later$u) - 1) * error
  c(value, error, value - half, value + half)
}

of_methods <- function(fits) {
  methods <- lapply(split(seq_len(nrow(fits)), fits$method), function(at) {
    at <- at[order(fits$i[at])]
    b <- fits$b[at]
    se <- fits$se[at]
    flat(c(list(effect = estimand(b, se, b - Z * se, b + Z * se, rep(0.5, length(b)))), statuses(b)))
  })
  c(lapply(methods, rows), list(`second - first` = mapply(difference, methods$second, methods$first)))
}
of_scenario <- function(path) {
  names <- c("truth", "b", "se", "low", "high", "success", "sample_size")
  source <- file(path, "rb")
  on.exit(close(source))
  n <- file.size(path) / 8 / length(names)
  x <- sapply(names, function(name) readBin(source, "double", n), simplify = FALSE)
  effect <- estimand(x$b, x$se, x$low, x$high, x$truth)
  quantities <- list(effect = effect, success = rate(x$success), sample_size = distribution(x$sample_size))
  list(planned = rows(flat(c(quantities, statuses(x$b)))))
}

# R compiles a function on its first calls. Like Python's imports, that is not timed.
for (warm_up in 1:3) {
  of_methods(data.frame(i = rep(1:50, each = 2), method = c("first", "second"), b = rnorm(100), se = 1))
  distribution(rnorm(50))
}
taken <- system.time({
  scenarios <- if (dir.exists(arguments[1])) {
    lapply(list.files(arguments[1], full.names = TRUE), of_scenario)
  } else {
    fits <- read.csv(arguments[1], colClasses = c("integer", "integer", "factor", "numeric", "numeric"))
    lapply(split(fits, fits$n), of_methods)
  }
  cells <- flat(unname(scenarios))
  found <- do.call(cbind, cells)
  counts <- vapply(cells, ncol, 0L)
  table <- data.frame(
    scenario = rep(rep(seq_along(scenarios), lengths(scenarios)), counts), analysis = rep(names(cells), counts),
    figure = colnames(found), value = found[1, ], mcse = found[2, ], low = found[3, ], high = found[4, ]
  )
  write.csv(table, arguments[2], row.names = FALSE)
})
cat(sum(taken[1:2]), "\n")
