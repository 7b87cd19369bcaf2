"""Moving-window and grouped statistics that skip NaNs, for f32 and f64, along any `axis=`."""

from .grouped import group_max, group_mean, group_sum, group_var
from .moving import ffill, move_exp_mean, move_max, move_mean, move_std, move_sum, move_var

__all__ = [
    "ffill",
    "group_max",
    "group_mean",
    "group_sum",
    "group_var",
    "move_exp_mean",
    "move_max",
    "move_mean",
    "move_std",
    "move_sum",
    "move_var",
]
