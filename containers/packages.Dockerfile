# Adds one layer of Python packages to BASE. It is built once for each `# packages:` line of the
# other Dockerfiles, so images share these layers, and a change to the source rebuilds none of them.
ARG BASE=python:3.12-slim

FROM ${BASE} AS installer
COPY packages /packages
RUN sh /packages/install.sh

FROM ${BASE}
COPY --from=installer /staged/ /
