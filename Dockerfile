# One image is both the aggregator and the init container that gives jobs the client. It has the
# adapters in dist/adapters, if scripts/release has left any there.
FROM debian:12 AS build
COPY . /source
RUN /source/scripts/bundle /opt/vramscope

FROM debian:12-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* && install -d -o 65532 -g 65532 /var/lib/vramscope
COPY --from=build /opt/vramscope /opt/vramscope
ENV PATH=/opt/vramscope/bin:$PATH
USER 65532:65532
EXPOSE 7410 7411
ENTRYPOINT ["vramscope"]
CMD ["--help"]
