"""The analyses of own-model.yaml."""


def robust(data):
    """Takes a dict of NumPy columns and returns a PyMC model with a variable for each estimand."""
    import pymc as pm

    with pm.Model() as model:
        arm = pm.Data("arm", data["arm"])
        y = pm.Data("y", data["y"])
        baseline = pm.Normal("baseline", 0, 10)
        effect = pm.Normal("effect", 0, 10)
        scale = pm.HalfNormal("scale", 5)
        pm.StudentT("outcome", nu=4, mu=baseline + effect * arm, sigma=scale, observed=y)
    return model


def welch(data):
    """Takes a DataFrame and returns each estimand's estimate, with its SE and interval."""
    from scipy import stats

    treated, control = data.y[data.arm == 1].to_numpy(), data.y[data.arm == 0].to_numpy()
    test = stats.ttest_ind(treated, control, equal_var=False)
    estimate = treated.mean() - control.mean()
    low, high = test.confidence_interval(0.95)
    return {"effect": {"estimate": estimate, "se": estimate / test.statistic, "low": low, "high": high}}
