# The log-rank design of benchmarks/survival.py in rpact. Usage: Rscript survival.R PARTICIPANTS REPLICATES
# Prints the CPU seconds for one trial, then the power and the mean duration at a hazard ratio of 0.7.
suppressMessages(library(rpact))
arguments <- as.integer(commandArgs(trailingOnly = TRUE))
n <- arguments[1]
design <- getDesignGroupSequential(kMax = 3, alpha = 0.025, typeOfDesign = "asOF")

simulate <- function(replicates) {
  getSimulationSurvival(design, lambda2 = log(2) / 12, hazardRatio = c(1, 0.7), directionUpper = FALSE,
                        dropoutRate1 = 0.05, dropoutRate2 = 0.05, dropoutTime = 12, accrualTime = c(0, 20),
                        maxNumberOfSubjects = n, plannedEvents = n * c(6, 12, 18) / 25,
                        maxNumberOfIterations = replicates, longTimeSimulationAllowed = TRUE, seed = 1)
}

invisible(simulate(10))
began <- proc.time()
results <- simulate(arguments[2])
seconds <- sum((proc.time() - began)[1:2])
cat(seconds / arguments[2] / 2, results$overallReject[2], results$studyDuration[2], "\n")
