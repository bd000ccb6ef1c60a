# Serves search/qa-v0, with BM25 or a remote retriever.
#
# Build it with `agentgym containers build search`, which adds each line below to BASE as a layer.
# packages: agentgym
# packages: agentgym[search,mcp] pyarrow
ARG BASE
FROM ${BASE}
USER 10001:10001
ENTRYPOINT ["env", "PYTHONPATH=/opt/agentgym", "HOME=/tmp", "python3", "-P", "-m", "agentgym"]
# Last, so that a change to the source repeats this step alone.
COPY source /opt/agentgym
