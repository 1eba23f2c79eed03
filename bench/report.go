package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// describe returns the versions and the hardware.
func (b bench) describe(ctx context.Context) (string, error) {
	options := patientClient
	options.Addr = b.servers[0].Addr
	client := redis.NewClient(&options)
	defer client.Close()
	info := client.InfoMap(ctx, "server")
	if err := info.Err(); err != nil {
		return "", err
	}
	versions := []string{runtime.Version(), "Redis " + info.Item("Server", "redis_version")}
	if v := info.Item("Server", "valkey_version"); v != "" {
		versions[1] = "Valkey " + v
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range build.Deps {
			if name := regexp.MustCompile(`/(go-redis|redsync|bsm/redislock)(/v\d+)?$`).FindStringSubmatch(dep.Path); name != nil {
				versions = append(versions, name[1]+" "+dep.Version)
			}
		}
	}
	cpu := "unknown processor"
	cpuInfo, _ := os.ReadFile("/proc/cpuinfo") // Linux only
	if model := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(cpuInfo); model != nil {
		cpu = string(model[1])
	}
	return fmt.Sprintf("- Versions: %s.\n- Hardware: %s, %s/%s, %d CPUs (GOMAXPROCS %d), shared by the callers and all %d servers.\n\n",
		strings.Join(versions, ", "), cpu, runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.GOMAXPROCS(0), nodes), nil
}

func (r result) table() string {
	var b strings.Builder
	fmt.Fprintf(&b, "### %s\n\n%s\n\n`%s`: median of %d × %v, which took %v in all.\n\n",
		r.title, r.about, r.name, r.rounds, r.window, r.took.Round(time.Second))
	lead, first := r.metrics[0], r.rows[0].name
	head := []string{"", string(lead), "range", "first row ÷ this"}
	for _, m := range r.metrics[1:] {
		head = append(head, string(m))
	}
	b.WriteString(tableLine(append(head, "failed calls")...))
	b.WriteString("|---|" + strings.Repeat("--:|", len(head)) + "\n")

	var notes strings.Builder
	for _, row := range r.rows {
		values, median := r.values(row.name, lead), r.median(row.name, lead)
		spread := number(quantile(values, 0)) + " to " + number(quantile(values, 1))
		cells := []string{row.name, number(median), spread, number(r.median(first, lead) / median)}
		for _, m := range r.metrics[1:] {
			cells = append(cells, number(r.median(row.name, m)))
		}
		failed, example := r.failures(row.name)
		b.WriteString(tableLine(append(cells, number(float64(failed)))...))
		notes.WriteString(r.tuningNote(row))
		if example != nil {
			firstLine, _, _ := strings.Cut(example.Error(), "\n")
			fmt.Fprintf(&notes, "- A failure of *%s*: `%.160s`\n", row.name, firstLine)
		}
	}
	if notes.Len() > 0 {
		b.WriteString("\n" + notes.String())
	}
	return b.String() + "\n"
}

// tuningNote says how a row was configured, unless by default.
func (r result) tuningNote(row row) string {
	tryouts := r.tryouts[row.name]
	if len(tryouts) == 0 {
		if only := row.variants[len(row.variants)-1].name; only != "" && only != (tuning{}).String() {
			return fmt.Sprintf("- *%s* is **%s**.\n", row.name, only)
		}
		return ""
	}
	var scores []string
	for _, t := range tryouts {
		score := t.name + ": " + number(t.score)
		if t.failed > 0 {
			score += fmt.Sprintf(" (%s failed)", number(float64(t.failed)))
		}
		scores = append(scores, score)
	}
	return fmt.Sprintf("- *%s* is **%s**. Tried: %s.\n", row.name, tryouts[0].name, strings.Join(scores, "; "))
}

// summaryTable sets the first row of each load beside its peers.
func summaryTable(results []result) string {
	var b strings.Builder
	b.WriteString(tableLine("Load", "Figure", ours, theirs, "Best other peer") + "|---|---|--:|--:|---|\n")
	for _, r := range results {
		for _, m := range r.summary {
			if r.rows[0].peer { // -contenders left this library out
				continue
			}
			byDefault := ""
			if r.samples[theirs] != nil {
				byDefault = number(r.median(theirs, m))
			}
			b.WriteString(tableLine(r.title, string(m), number(r.median(r.rows[0].name, m)), byDefault, r.bestOtherPeer(m)))
		}
	}
	return b.String() + "\n"
}

// bestOtherPeer returns the figure and the name of the best peer apart from default redsync.
func (r result) bestOtherPeer(m metric) string {
	best, found := r.bestPeer(m, theirs)
	if !found {
		return ""
	}
	return fmt.Sprintf("%s (%s)", number(r.median(best, m)), best)
}

// bestPeer returns the peer's row with the best figure, leaving out the one named except.
func (r result) bestPeer(m metric, except string) (name string, found bool) {
	peers := slices.DeleteFunc(slices.Clone(r.rows), func(x row) bool { return !x.peer || x.name == except })
	if len(peers) == 0 {
		return "", false
	}
	return slices.MinFunc(peers, func(x, y row) int { return m.compare(r.median(x.name, m), r.median(y.name, m)) }).name, true
}

func tableLine(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

// number gives three significant digits or all whole ones, with thousands marked.
func number(x float64) string {
	switch {
	case math.IsNaN(x):
		return "n/a"
	case x < 0:
		return "-" + number(-x)
	case math.IsInf(x, 1):
		return "∞"
	case x < 100:
		return strconv.FormatFloat(x, 'g', 3, 64)
	}
	s := strconv.FormatFloat(x, 'f', 0, 64)
	for i := len(s) - 3; i > 0; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}

const beginMarker, endMarker = "<!-- bench:begin -->", "<!-- bench:end -->"

// splitDoc returns what a file has before and after the markers.
func splitDoc(path string) (before, after string, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", "", err
	}
	before, rest, _ := strings.Cut(string(text), beginMarker)
	_, after, found := strings.Cut(rest, endMarker)
	if !found {
		return "", "", fmt.Errorf("%s needs %s and then %s", path, beginMarker, endMarker)
	}
	return before, after, nil
}

func rewriteDoc(path, report string) error {
	before, after, err := splitDoc(path)
	if err != nil {
		return err
	}
	return os.WriteFile(path, []byte(before+beginMarker+"\n\n"+report+endMarker+after), 0o644)
}
