# From the project's root: docker build --file deploy/Dockerfile --tag streamdet .
FROM python:3.15-slim

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY streamdet /src/streamdet
RUN python -m venv /opt/streamdet \
    && /opt/streamdet/bin/pip install --no-cache-dir --constraint /src/constraints.txt /src \
    && useradd --uid 10001 --no-create-home streamdet \
    && install -d -o streamdet -m 700 /var/lib/streamdet /var/cache/streamdet

ENV PATH=/opt/streamdet/bin:$PATH STATE_DIRECTORY=/var/lib/streamdet NUMBA_CACHE_DIR=/var/cache/streamdet
USER 10001
RUN python -c "from streamdet.daemon.precompile import precompile_kernels; precompile_kernels()"

# numba reads only a cache that it could write to, so the cache is a volume for the sake of --read-only.
VOLUME /var/lib/streamdet /var/cache/streamdet
EXPOSE 5555 5556 6555 9555
HEALTHCHECK --start-period=2m \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9555); c.request('GET', '/-/healthy'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["streamdet"]
CMD ["run"]
