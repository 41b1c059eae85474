"""A covariate in place of the time."""

import matplotlib.pyplot as plt
from support.handmade import read_intercept

import ordcheck as oc


def test_x_replaces_the_time():
    axes = oc.plot_vpc(read_intercept(time="t"), x="patient", random_seed=0)
    labels = {axes[0, 0].figure.get_supxlabel(), *(ax.get_xlabel() for ax in axes.flat)}
    plt.close(axes[0, 0].figure)
    assert "patient" in labels
    assert "t" not in labels
