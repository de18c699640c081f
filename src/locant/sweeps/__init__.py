"""Sweeps: variants of a config, trained over several seeds and compared in one report.

`launch.Launch` takes every start of a sweep, first or later, through the same steps:

1. `experiment` expands what the user asks for into runs. `stored` does so for a sweep's folder.
2. `study` merges those runs into the record that the folder holds, sweep.json.
3. `checks` reads each variant's data, code and starting weights, which gives each run its identity.
4. `work` compares those identities with the ones in the run folders. It refuses a launch that
   would put unlike runs under one label, assigns folders, and lists the work that is left.
5. `jobs` does that work: in this process, in `workers`, or on `slurm`. `tuning` and `sequential`
   change the record in between, once they have seen scores.

Steps 2 and 4 are pure: see `launch.planned` and `work.work_left`. When a seed is added to a
finished study, the earlier seeds have the wanted identity, so they keep their folders and have no
work left. The new seed matches no folder, so it gets a new one and trains. If the data, the code or
the starting weights have changed in the meantime, the earlier seeds differ from the wanted
identity, and the launch is refused before anything is written.
"""
