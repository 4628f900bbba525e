"""Trains IQL and behaviour cloning on the same logs, with the same policy network, and prints their returns."""

import argparse
import tempfile

import coach_lite as cl


def agents(inverse_temperature):
    iql = cl.IQLAgentParameters()
    iql.algorithm.inverse_temperature = inverse_temperature
    policy = {"main": iql.network_wrappers["policy"]}
    return {
        "iql": iql,
        "cloning": cl.BCAgentParameters(network_wrappers=policy, pre_network_filter=iql.pre_network_filter),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", metavar="CSV")
    parser.add_argument("--level", default="Hopper-v4")
    parser.add_argument("--updates", type=int, default=50_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--inverse-temperature", type=float, default=3)
    options = parser.parse_args()
    schedule = cl.ScheduleParameters(improve_steps=cl.TrainingSteps(options.updates), final_evaluation_episodes=50)
    environment = cl.GymVectorEnvironment(level=options.level)
    for seed in options.seeds:
        for name, agent in agents(options.inverse_temperature).items():
            agent.memory.load_memory_from_file_path = cl.CsvDataset(options.logs)
            manager = cl.BatchRLGraphManager(agent_params=agent, env_params=environment, schedule_params=schedule)
            with tempfile.TemporaryDirectory() as folder:
                result = manager.improve(folder, seed=seed, threads=1)
            print(f"{name}, seed {seed}: {result['evaluation_return']:,.0f}", flush=True)


if __name__ == "__main__":
    main()
