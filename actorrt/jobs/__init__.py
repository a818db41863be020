"""Applications of several roles: describing them, and running them."""

from actorrt.jobs.application import Application
from actorrt.jobs.job import Job
from actorrt.jobs.specs import Container, ElasticRole, Resource, RetryPolicy, Role, macros
from actorrt.jobs.submitting import submit

__all__ = [
    "Application",
    "Container",
    "ElasticRole",
    "Job",
    "Resource",
    "RetryPolicy",
    "Role",
    "macros",
    "submit",
]
