"""A workload in Rejax, which compiles gymnax's environment and the whole of training into one JAX program."""

import os


def train(work, clock, device, threads):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])  # XLA sizes its thread pool from this
    os.environ["JAX_PLATFORMS"] = device
    import jax
    import rejax

    if work.algorithm == "pqn":
        assert (work.hidden, work.activation) == ((64, 64), "relu"), "Rejax's PQN has no other network"
        kind, settings = rejax.PQN, {}
    else:
        layers = {"activation": work.activation, "hidden_layer_sizes": work.hidden}
        kind, settings = rejax.PPO, {"agent_kwargs": layers, "ent_coef": 0.0}
    algorithm = kind.create(
        env=work.level,
        num_envs=work.num_envs,
        num_steps=work.rollout // work.num_envs,
        num_epochs=work.epochs,
        num_minibatches=work.rollout // work.batch_size,
        max_grad_norm=0.5,
        total_timesteps=work.timed_steps,
        eval_freq=work.timed_steps,
        skip_initial_evaluation=True,
        **settings,
    ).replace(eval_callback=lambda *_: ())
    keys = jax.random.split(jax.random.PRNGKey(0), work.seeds)
    program, keys = (jax.vmap(algorithm.train), keys) if work.seeds > 1 else (algorithm.train, keys[0])
    compiled = jax.jit(program).lower(keys).compile()
    clock.timed_steps *= work.seeds
    clock.reached(work.warm_steps, updated=True)
    jax.block_until_ready(compiled(keys))
    clock.reached(work.warm_steps + clock.timed_steps, updated=True)
