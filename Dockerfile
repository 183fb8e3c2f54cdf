FROM python:3.11.12-slim-bookworm AS build
WORKDIR /source
COPY . .
ARG EXTRAS=anthropic,google,mcp,openai
RUN python -m venv /opt/backtrail \
    && /opt/backtrail/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]"

FROM python:3.11.12-slim-bookworm
COPY --from=build /opt/backtrail /opt/backtrail
RUN useradd --create-home --uid 10001 backtrail \
    && install -d -o backtrail -m 700 /var/lib/backtrail
ENV PATH=/opt/backtrail/bin:$PATH BACKTRAIL_HOME=/var/lib/backtrail PYTHONUNBUFFERED=1
USER backtrail
WORKDIR /app
CMD ["backtrail", "--help"]
