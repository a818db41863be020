# This node
region: eu-west
version: 1.10
spot: true
example.com/rack: 7
