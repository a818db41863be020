"""The launcher and the sweeper for Hydra, which finds them through `hydra_plugins.actorrt_plugin`."""
