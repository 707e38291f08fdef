# Build from the top of the repository: docker build -f workers/Dockerfile .
FROM python:3.12-slim
WORKDIR /app
COPY pyproject.toml constraints.txt README.md ./
COPY stream_bayes stream_bayes
RUN pip install --no-cache-dir --constraint constraints.txt .
USER nobody
ENTRYPOINT ["stream-bayes"]
CMD ["worker"]
