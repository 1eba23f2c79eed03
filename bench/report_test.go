package main

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRewriteDocReplacesOnlyWhatIsBetweenTheMarkers(t *testing.T) {
	path := filepath.Join(t.TempDir(), "doc.md")
	require.NoError(t, os.WriteFile(path, []byte("before\n"+beginMarker+"old"+endMarker+"\nafter\n"), 0o600))
	require.NoError(t, rewriteDoc(path, "new\n"))
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "before\n"+beginMarker+"\n\nnew\n"+endMarker+"\nafter\n", string(text))

	require.NoError(t, os.WriteFile(path, []byte(endMarker+beginMarker), 0o600))
	assert.ErrorContains(t, rewriteDoc(path, "new\n"), beginMarker)
}

func TestTargetsJudgeMedians(t *testing.T) {
	rounds := func(rates ...float64) (samples []sample) {
		for _, rate := range rates {
			samples = append(samples, sample{values: map[metric]float64{pairRate: rate}})
		}
		return samples
	}
	r := result{samples: map[string][]sample{ours: rounds(900, 10, 60), theirs: rounds(30, math.NaN(), 10), pipelined: rounds(0)}}
	three := ratio(pairRate, ours, theirs)
	judge := func(t target) string { return t.verdict(t.figure(r)) }

	assert.Equal(t, "met", judge(three.must(atLeast, 3).aimAt(4)))
	assert.Equal(t, "met, and the aim", judge(three.must(atMost, 4).aimAt(3)))
	assert.Equal(t, "**missed**", judge(three.must(below, 3)))
	assert.Equal(t, "**missed**", judge(value(pairRate, ours).must(atMost, 59)))
	assert.Equal(t, "not measured", judge(ratio(pairRate, ours, tuned).must(atLeast, 1)))
	assert.Equal(t, "not measured", judge(ratio(pairRate, ours, pipelined).must(atLeast, 1)))
	assert.Equal(t, "short of the aim", judge(three.must(below, noFloor).aimAt(2)))
	assert.Equal(t, "not measured", judge(failedCalls(tuned).must(atMost, 0)))
}

func TestSummaryNamesTheBestOtherPeerOfEachFigure(t *testing.T) {
	measured := func(rate, wait float64) []sample {
		return []sample{{values: map[metric]float64{pairRate: rate, waitP99: wait}}}
	}
	r := result{
		load: load{
			title: "Busy", summary: []metric{pairRate, waitP99},
			rows: []row{{name: ours}, {name: theirs, peer: true}, {name: tuned, peer: true}, {name: pipelined, peer: true}, {name: sockets}},
		},
		samples: map[string][]sample{
			ours: measured(5, 5), theirs: measured(8, 2), tuned: measured(3, 3), pipelined: measured(4, 4), sockets: measured(9, 1),
		},
	}
	table := summaryTable([]result{r})
	assert.Contains(t, table, "| Busy | pairs/s | 5 | 8 | 4 (redsync, AutoPipeline) |\n")
	assert.InDelta(t, 5.0/8, overBestPeer(pairRate, ours).figure(r), 1e-9, "a target counts default redsync too, and no bare sockets")
	assert.Contains(t, table, "| Busy | p99 wait, ms | 5 | 2 | 3 (redsync, tuned) |\n")
}
