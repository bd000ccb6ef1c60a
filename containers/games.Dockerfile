# Serves the games, TextArena's among them.
#
# Build it with `agentgym containers build games`, which adds each line below to BASE as a layer.
# packages: agentgym
# packages: agentgym[textarena]
ARG BASE
FROM ${BASE}
USER 10001:10001
ENTRYPOINT ["env", "PYTHONPATH=/opt/agentgym", "HOME=/tmp", "python3", "-P", "-m", "agentgym"]
# Last, so that a change to the source repeats this step alone.
COPY source /opt/agentgym
