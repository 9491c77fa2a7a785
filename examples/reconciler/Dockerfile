# From the repository's root:
#   docker build -f examples/reconciler/Dockerfile -t offramp-reconciler:dev .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /reconciler ./examples/reconciler

# Every cluster's CA comes from a Secret, so the image needs no other file.
FROM scratch
COPY --from=build /reconciler /reconciler
USER 65532:65532
ENTRYPOINT ["/reconciler"]
