"""A Spark application that asks for its executors, and then waits until its JVM ends."""

import sys

from pyspark import SparkContext

SparkContext()
sys.stdin.read()
