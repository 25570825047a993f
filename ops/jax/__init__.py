"""Adapters from JAX's primitives to the rules. None of them imports JAX.

JAX has already inferred the type of each result, so a primitive needs no adapter for its shapes.
An adapter, registered as `jax::primitive`, adds what a type does not say: FLOPs, constraints and
bodies. Its positional parameters receive the inputs. Its keyword parameters receive the primitive's
parameters with those names, and `results`, which are the types that JAX inferred.
"""

from symshape.ops.jax import calls, control, primitives  # noqa: F401
