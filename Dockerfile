FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/closeout \
    && /opt/closeout/bin/pip install --no-cache-dir --constraint /source/constraints.txt '/source[postgres,mysql,rabbitmq]'

FROM python:3.11-slim
# Redis is for a container that runs by itself. With CLOSEOUT_REDIS_URL it is not started.
RUN apt-get update \
    && apt-get install -y --no-install-recommends redis-server \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 closeout \
    && install -d -o closeout -m 700 /data
COPY --from=build /opt/closeout /opt/closeout
ENV PATH=/opt/closeout/bin:$PATH CLOSEOUT_HOME=/data
USER closeout
VOLUME /data
EXPOSE 8000
# Docker hands the host's proxy to every container, and that proxy cannot reach this address.
HEALTHCHECK --start-period=20s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/readyz')"]
ENTRYPOINT ["closeout"]
CMD ["up", "--host", "0.0.0.0"]
