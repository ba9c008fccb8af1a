# An image that holds ptlaunch in /opt/ptlaunch, and nothing else. From the repository's root:
#
#   ./dev build && docker build -f deploy/Dockerfile -t ptlaunch dist
#
# Use it as an init container (kubernetes/init-container.yaml), or add two lines to your own image:
#
#   COPY --from=ptlaunch /opt/ptlaunch /opt/ptlaunch
#   ENTRYPOINT ["/opt/ptlaunch/bin/ptlaunch"]
FROM debian:12-slim
COPY . /opt/ptlaunch
ENV PATH=/opt/ptlaunch/bin:$PATH
USER 65534
ENTRYPOINT ["ptlaunch"]
