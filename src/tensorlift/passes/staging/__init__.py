"""Makes the sizes that a source leaves implicit explicit, as expressions of its own arguments.

The model is run on symbolic shapes (`flow`), through each loop once. What a layer needs is then
written into the code that constructs it (`spelling`): as an expression where one exists, as a
variable that the constructor's own loop keeps up to date where none does, and as a new argument
where it comes from outside. Sizes are never matched by their value in the example.
"""

from tensorlift.passes.staging.driver import Caution, make_sizes_explicit, needs_sizes

__all__ = ["Caution", "make_sizes_explicit", "needs_sizes"]
