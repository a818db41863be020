# An image for pods: see docs/guides/kubernetes.md. BASE is any image with Python 3.11 or later as `python`, and pip.
ARG BASE=python:3.11-slim
FROM ${BASE}

COPY pyproject.toml README.md LICENSE /tmp/actorrt/
COPY actorrt /tmp/actorrt/actorrt
COPY hydra_plugins /tmp/actorrt/hydra_plugins

# What your code needs, as in --build-arg PACKAGES="torch scikit-learn".
ARG PACKAGES=""
RUN python -m pip install --no-cache-dir "/tmp/actorrt[kubernetes]" ${PACKAGES} \
    && rm -rf /tmp/actorrt \
    && mkdir -p /work \
    && chown 1000:1000 /work

# By number, so that Kubernetes can tell that it is not root. It has no entry in /etc/passwd, hence USER.
USER 1000:1000
ENV HOME=/work USER=actorrt
WORKDIR /work
CMD ["python", "-m", "actorrt", "--help"]
