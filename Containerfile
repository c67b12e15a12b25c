# Both images hold one static binary and nothing else. `make images` builds the binaries, and passes their folder as
# the build context. It has a subfolder for each architecture.

FROM scratch AS operator
LABEL org.opencontainers.image.title="NodeWright operator" org.opencontainers.image.licenses="Apache-2.0"
ARG TARGETARCH
COPY $TARGETARCH/nodewright-operator /manager
USER 10001:10001
ENTRYPOINT ["/manager"]

FROM scratch AS agent
LABEL org.opencontainers.image.title="NodeWright agent" org.opencontainers.image.licenses="Apache-2.0"
ARG TARGETARCH
COPY $TARGETARCH/nodewright-agent /usr/local/bin/nodewright-agent
# Steps inherit this, and look their commands up on the host.
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# With no /etc/passwd in the image, the runtime would make it `/`.
ENV HOME=/root
USER 0:0
ENTRYPOINT ["/usr/local/bin/nodewright-agent"]
