"""Sweeps: variants of a config, trained over several seeds and compared in one report.

`launch.Launch` takes every start of a sweep, first or later, through the same steps. Here they are
for a finished study with seeds 0 and 1 that is launched again with `--seeds 3`:

1. `experiment.plan` lists the wanted runs: seeds 0, 1 and 2 of each variant. If the user gives
   only the sweep's folder, `stored.StoredStudy.wanted` lists them.
2. `study.merged` merges them into the record in sweep.json. Seeds 0 and 1 replace their earlier
   entries and keep their folders. Seed 2 is a new entry with no folder.
3. `checks.read_inputs` hashes each variant's data, plug-in code and starting weights. With its
   config, these hashes are a run's identity (see `runs.identity`).
4. `work.require_same_study` compares that identity with the ones in the folders of seeds 0 and 1.
   If anything has changed that would make seed 2 another experiment, the launch is refused, and
   nothing has been written.
5. `folders.with_folders` finds no folder that holds seed 2, and assigns `runs/VARIANT/seed-2`.
6. `work.work_left` finds that seeds 0 and 1 are finished as wanted, so only seed 2 is left.
7. `jobs` trains it: in this process, in `workers`, or on `slurm`. The report is written again.

`launch.planned` is steps 2, 4 and 5 as one pure function. `tuning` and `sequential` change the
record between rounds of training, once they have seen scores.
"""
