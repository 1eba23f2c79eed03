package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redlock/redlock"
)

// unsafeProblems can give two holders. A duplicate can, since one failure then takes two votes.
var unsafeProblems = []redlock.ProblemKind{
	redlock.ProblemDuplicate, redlock.ProblemEviction, redlock.ProblemFailover, redlock.ProblemPersistence,
}

// check prints the report, also if there is no quorum.
func check(locks *redlock.Redlock, c *config) (int, error) {
	report, err := locks.Check(context.Background())
	if c.json {
		err = errors.Join(err, printJSON(newReportJSON(report)))
	} else {
		err = errors.Join(err, printText(report.String()))
	}
	var found []redlock.ProblemKind
	for _, kind := range unsafeProblems {
		if slices.ContainsFunc(report.Nodes, func(n redlock.NodeReport) bool { return hasProblem(n, kind) }) {
			found = append(found, kind)
		}
	}
	if err == nil && c.strict && len(found) > 0 {
		return exitUnsafe, fmt.Errorf("these problems can give two holders: %s", found)
	}
	return statusOf(err), err
}

func hasProblem(n redlock.NodeReport, kind redlock.ProblemKind) bool {
	return slices.ContainsFunc(n.Problems, func(p redlock.Problem) bool { return p.Kind == kind })
}

func trust(locks *redlock.Redlock, _ *config) (int, error) {
	err := locks.Trust(context.Background())
	if err == nil {
		err = printText("the servers that answered vote from now on, until their next restart or failover")
	}
	return statusOf(err), err
}
