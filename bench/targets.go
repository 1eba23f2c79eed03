package main

import (
	"fmt"
	"math"
	"strings"
)

// target is a figure that is taken from a result, and the bound that it should keep.
type target struct {
	what       string
	figure     func(result) float64 // NaN if its rows did not run
	relation   relation
	bound, aim float64 // aim is 0 if there is none
}

// noFloor is the upper bound of a figure that has only an aim.
var noFloor = math.Inf(1)

type relation string

const (
	atLeast relation = "≥"
	atMost  relation = "≤"
	below   relation = "<"
)

func (r relation) holds(x, bound float64) bool {
	switch r {
	case atLeast:
		return x >= bound
	case atMost:
		return x <= bound
	}
	return x < bound
}

func value(m metric, row string) target {
	return target{what: fmt.Sprintf("%s: %s", m, row), figure: func(r result) float64 { return r.median(row, m) }}
}

func ratio(m metric, row, base string) target {
	return target{
		what: fmt.Sprintf("%s: (%s) ÷ (%s)", m, row, base),
		figure: func(r result) float64 {
			if r.median(base, m) == 0 { // no ratio should be met because its base did nothing
				return math.NaN()
			}
			return r.median(row, m) / r.median(base, m)
		},
	}
}

// overBestPeer is the ratio of a row to the best of the peers that ran.
func overBestPeer(m metric, row string) target {
	return target{what: fmt.Sprintf("%s: (%s) ÷ (the best peer)", m, row), figure: func(r result) float64 {
		best, found := r.bestPeer(m, "")
		if !found {
			return math.NaN()
		}
		return ratio(m, row, best).figure(r)
	}}
}

func failedCalls(row string) target {
	return target{what: "failed calls: " + row, figure: func(r result) float64 {
		if r.samples[row] == nil {
			return math.NaN()
		}
		n, _ := r.failures(row)
		return float64(n)
	}}
}

func (t target) must(r relation, bound float64) target {
	t.relation, t.bound = r, bound
	return t
}

func (t target) aimAt(aim float64) target {
	t.aim = aim
	return t
}

func (t target) verdict(x float64) string {
	switch {
	case math.IsNaN(x):
		return "not measured"
	case !t.relation.holds(x, t.bound):
		return "**missed**"
	case t.aim != 0 && t.relation.holds(x, t.aim):
		return "met, and the aim"
	case t.bound == noFloor:
		return "short of the aim"
	}
	return "met"
}

func targetTable(results []result) string {
	var lines strings.Builder
	for _, r := range results {
		for _, t := range r.targets {
			bound := fmt.Sprint(t.relation, " ", number(t.bound))
			if t.bound == noFloor {
				bound = fmt.Sprint("aim ", t.relation, " ", number(t.aim))
			} else if t.aim != 0 {
				bound += fmt.Sprint(", aim ", number(t.aim))
			}
			x := t.figure(r)
			lines.WriteString(tableLine("`"+r.name+"`", t.what, number(x), bound, t.verdict(x)))
		}
	}
	if lines.Len() == 0 {
		return ""
	}
	return "### Targets\n\n" + tableLine("Load", "Figure", "Measured", "Target", "Result") + "|---|---|--:|---|---|\n" + lines.String() + "\n"
}
