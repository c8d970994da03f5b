FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv==0.14.0
ENV UV_PROJECT_ENVIRONMENT=/opt/elbowroom \
    UV_COMPILE_BYTECODE=1 \
    UV_NO_CACHE=1 \
    UV_PYTHON_DOWNLOADS=never
WORKDIR /src
# Dependencies get a layer of their own, so that a change to the proxy does not fetch them again.
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-dev --no-install-project
COPY README.md ./
COPY proxy proxy
RUN uv sync --frozen --no-dev --no-editable

FROM python:3.11-slim
# The home folder is where a tokenizer named in the settings is downloaded to.
RUN useradd --uid 10001 --create-home --no-log-init elbowroom
COPY --from=build /opt/elbowroom /opt/elbowroom
ENV PATH=/opt/elbowroom/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    ELBOWROOM_HOST=0.0.0.0 \
    ELBOWROOM_PORT=8787
USER 10001
EXPOSE 8787
# http.client, unlike urllib, ignores any HTTP_PROXY that Docker hands the container.
HEALTHCHECK --interval=15s --timeout=5s --start-period=10s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['ELBOWROOM_PORT'])); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["elbowroom"]
CMD ["serve"]
