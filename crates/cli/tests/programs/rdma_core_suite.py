"""Runs modules of rdma-core's suite, and prints each test's outcome, name and reason, with tabs between.

Usage: rdma_core_suite.py DIRECTORY MODULE..., where DIRECTORY is the suite's, and is named `tests`.
"""

import importlib
import os
import sys
import unittest


class Outcomes(unittest.TestResult):
    def addSuccess(self, test: unittest.TestCase) -> None:
        print("passed", test.id(), "", sep="\t", flush=True)

    def addSkip(self, test: unittest.TestCase, reason: str) -> None:
        print("skipped", test.id(), " ".join(reason.split()), sep="\t", flush=True)


def main() -> int:
    directory, *modules = sys.argv[1:]
    sys.path[:0] = [directory, os.path.dirname(directory)]
    # The suite reads its own options from the command line, and is to get their defaults.
    del sys.argv[1:]
    importlib.import_module("args_parser").parser.parse_args()
    suite = unittest.defaultTestLoader.loadTestsFromNames([f"tests.{module}" for module in modules])
    outcomes = suite.run(Outcomes())
    for test, traceback in outcomes.failures + outcomes.errors:
        print("FAILED", test.id(), traceback, file=sys.stderr)
    return 0 if outcomes.wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main())
