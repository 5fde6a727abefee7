# Usage: mmrm.R PARTICIPANTS VISITS REPLICATES
# Prints CPU seconds for each fit with its Satterthwaite test, and the root mean square of the SEs.
suppressMessages(library(mmrm))
given <- as.integer(commandArgs(TRUE))
n <- given[1]
visits <- given[2]
set.seed(1)

one_trial <- function() {
  arm <- rep(0:1, length.out = n)
  sd <- seq(4, 7, length.out = visits)
  covariance <- outer(sd, sd) * 0.7^abs(outer(1:visits, 1:visits, "-"))
  y <- matrix(rnorm(n * visits), n) %*% chol(covariance) + outer(arm, 3 * (1:visits) / visits)
  leaves <- matrix(runif(n * visits), n) < plogis(-2.2 - 0.15 * y)
  y[t(apply(leaves, 1, cumsum)) - leaves > 0] <- NA
  na.omit(data.frame(id = factor(rep(1:n, visits)), visit = factor(rep(1:visits, each = n)), arm, y = c(y)))
}

standard_error <- function(data) {
  fit <- mmrm(y ~ 0 + visit + visit:arm + us(visit | id), data)
  df_1d(fit, c(rep(0, 2 * visits - 1), 1))$se
}

trials <- replicate(given[3], one_trial(), simplify = FALSE)
invisible(standard_error(trials[[1]]))
seconds <- system.time(se <- sapply(trials, standard_error))
cat(sum(seconds[1:2]) / length(trials), sqrt(mean(se^2)), "\n")
