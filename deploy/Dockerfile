# From the top of the repository, after deploy/package:
#   docker build -f deploy/Dockerfile -t flintwire:0.1.0 .
FROM scratch
COPY target/package/image/ /
ENV PATH=/usr/local/bin
# The user of Spark's images, who owns the executors' files.
USER 185
EXPOSE 7337 7338
ENTRYPOINT ["flintwire"]
CMD ["--help"]
