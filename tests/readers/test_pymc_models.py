"""`from_pymc` gives each model's true probabilities."""

import numpy as np
import pytest
from support.specimen import LEVELS, probabilities
from support.zoo import effects, likelihoods, structures

import ordcheck as oc

ZOOS = (likelihoods.ZOO, effects.ZOO, structures.ZOO)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("zoo", "name"), [pytest.param(zoo, name, id=name) for zoo in ZOOS for name in zoo]
)
def test_probabilities_match_the_formula(zoo, name, level):
    zoo.specimen(name).verify(level)


@pytest.mark.parametrize(
    "name",
    ["occasions_non_centred", "gaussian_process_over_visits", "zero_sum_visits_beside_subjects"],
)
def test_keywords_are_not_needed_where_one_grouping_is_random(name):
    specimen = structures.ZOO.specimen(name)
    specimen.verify("marginal", specimen.read())


@pytest.mark.parametrize(
    "name",
    [
        "occasions_centred_on_the_subject",
        "crossed_raters",
        "graded_response_items",
        "sites_enclosing_subjects",
        "random_walk_over_visits",
    ],
)
def test_several_random_groupings_are_asked_about(name):
    with pytest.raises(oc.OrdcheckError, match=r"several groupings.*subject="):
        structures.ZOO.specimen(name).read()


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", ["latent_classes", "responders", "custom_distribution"])
def test_unusual_effects_are_integrated(name, level):
    structures.UNUSUAL.specimen(name).verify(level)


def test_a_random_walk_per_subject_has_only_the_conditional_level():
    specimen = structures.UNUSUAL.specimen("random_walk_per_subject")
    specimen.verify("conditional")
    with pytest.raises(oc.OrdcheckError, match="RandomWalk distribution, which ties"):
        probabilities(specimen.fit, "marginal")


def test_levels_are_equal_without_effects():
    fit = effects.ZOO.specimen("no_effects").fit
    np.testing.assert_allclose(*(probabilities(fit, level) for level in LEVELS), atol=1e-12)


@pytest.mark.parametrize("name", ["imputed_responses", "wide_visit_by_subject_with_gaps"])
def test_imputed_responses_are_not_observations(name):
    specimen = likelihoods.ZOO.specimen(name)
    residuals = oc.cumulative_residuals(specimen.fit, level="conditional")
    y = specimen.idata["observed_data"]["y_observed"].to_numpy()
    np.testing.assert_array_equal(residuals["obs"], np.flatnonzero(specimen.kept))
    expected = (y[:, None] <= np.arange(3)) - specimen.expected("conditional")
    np.testing.assert_allclose(residuals, expected, atol=1e-9)
