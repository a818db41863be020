"""Benchmarks of actorrt beside its peers and bare floors. docs/reference/benchmarks.md gives the method.

To add a workload, write an async function in workloads/ that takes a system, checks its results and returns
the figure, and list it as a `Workload` in catalog.py. To add a peer, subclass one of the classes in
systems/base.py, and give it a `Case` in each workload. A floor is a plain function, named by a `Case` with
`function=`. Code that runs inside workers goes in usercode/.

A function with several figures returns a dict. Each key gets a `Workload` with `figure=`, and these share
their runs. A function that gave up waiting returns `contract.HUNG`.
"""
