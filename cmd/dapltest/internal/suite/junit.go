package suite

import (
	"encoding/xml"
	"io"
	"path"
	"strconv"
)

type junitSuite struct {
	XMLName    xml.Name    `xml:"testsuite"`
	Name       string      `xml:"name,attr"`
	Tests      int         `xml:"tests,attr"`
	Failures   int         `xml:"failures,attr"`
	Errors     int         `xml:"errors,attr"`
	Skipped    int         `xml:"skipped,attr"`
	Time       string      `xml:"time,attr"`
	Properties []property  `xml:"properties>property"`
	Cases      []junitCase `xml:"testcase"`
}

type junitCase struct {
	Class   string       `xml:"classname,attr"`
	Name    string       `xml:"name,attr"`
	Time    string       `xml:"time,attr"`
	Failure *junitReason `xml:"failure"`
	Skipped *junitReason `xml:"skipped"`
}

type junitReason struct {
	Message string `xml:"message,attr"`
}

// WriteJUnit writes the results as a JUnit XML report of the suite called name,
// which ran on system.
func (rs Results) WriteJUnit(w io.Writer, name string, system System) error {
	report := junitSuite{Name: name, Tests: len(rs), Failures: rs.Count(Failed), Skipped: rs.Count(Skipped)}
	report.Properties = system.properties()
	seconds := func(s float64) string { return strconv.FormatFloat(s, 'f', 3, 64) }
	var total float64
	for _, r := range rs {
		c := junitCase{Class: "dapltest." + path.Dir(r.Name), Name: r.Name, Time: seconds(r.Seconds)}
		switch r.Status {
		case Failed:
			c.Failure = &junitReason{r.Reason}
		case Skipped:
			c.Skipped = &junitReason{r.Reason}
		}
		report.Cases = append(report.Cases, c)
		total += r.Seconds
	}
	report.Time = seconds(total)
	text, err := xml.MarshalIndent(report, "", "  ")
	if err != nil {
		return err
	}
	_, err = io.WriteString(w, xml.Header+string(text)+"\n")
	return err
}
