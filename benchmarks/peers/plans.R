# The jobs of benchmarks/plans.py in SimDesign. Usage: Rscript plans.R run|solve REPLICATES
# Prints the CPU seconds, then the type I error (run) or the threshold (solve).
suppressMessages(library(SimDesign))
arguments <- commandArgs(trailingOnly = TRUE)
replicates <- as.integer(arguments[2])
a <- 0.700102
limit <- 0.7 / 1.7  # the share of vaccine cases at an efficacy of 0.3
looks <- c(32, 62, 92, 120, 164)

Generate <- function(condition, fixed_objects) {
  cumsum(rbinom(164, 1, (1 - condition$efficacy) / (2 - condition$efficacy)))
}

Analyse <- function(condition, dat, fixed_objects) {
  threshold <- 1 - condition$alpha
  stop <- 0
  for (m in looks) {
    k <- dat[m]
    if (pbeta(limit, a + k, 1 + m - k) > if (m < 164) 0.995 else threshold) {
      stop <- 1
    } else if (m < 120) {
      more <- 0:(164 - m)
      wins <- more[pbeta(limit, a + k + more, 165 - k - more) > threshold]
      chance <- exp(lchoose(164 - m, wins) + lbeta(a + k + wins, 165 - k - wins) - lbeta(a + k, 1 + m - k))
      if (sum(chance) < 0.05) stop <- 2
    }
    if (stop) break
  }
  if (arguments[1] == "solve") return(stop == 1)
  share <- qbeta(c(0.5, 0.975, 0.025), a + k, 1 + m - k)
  ve <- 1 - share / (1 - share)
  c(success = stop == 1, futility = stop == 2, n = m, estimate = ve[1], low = ve[2], high = ve[3])
}

Summarise <- function(condition, results, fixed_objects) {
  if (arguments[1] == "solve") return(mean(results))
  truth <- condition$efficacy
  c(colMeans(results[, 1:3]), bias = bias(results$estimate, truth), rmse = RMSE(results$estimate, truth),
    coverage = ECR(as.matrix(results[, c("low", "high")]), truth))
}

set.seed(1)
began <- proc.time()
if (arguments[1] == "run") {
  design <- createDesign(efficacy = c(0.3, 0.5, 0.6), alpha = 0.014)
  found <- runSimulation(design, replicates, Generate, Analyse, Summarise, verbose = FALSE, save = FALSE)
  answer <- found$success[1]
} else {
  # A Monte Carlo error of 0.001 at 0.025 takes 24,375 replicates: about that many to search, and to confirm.
  found <- SimSolve(createDesign(efficacy = 0.3, alpha = NA), interval = c(0.001, 0.05), b = 0.025,
                    generate = Generate, analyse = Analyse, summarise = Summarise, integer = FALSE,
                    maxiter = 82, check.interval = FALSE, control = list(tol = 1e-9), verbose = FALSE, save = FALSE)
  answer <- 1 - found$alpha
  confirmed <- runSimulation(createDesign(efficacy = 0.3, alpha = found$alpha), 24375, Generate, Analyse, Summarise,
                             verbose = FALSE, save = FALSE)
}
cat(sum((proc.time() - began)[1:2]), answer, "\n")
