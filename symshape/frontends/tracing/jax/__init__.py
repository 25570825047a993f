"""The tracer for JAX. Our sizes flow through `jax.make_jaxpr`, and its result becomes the graph."""
