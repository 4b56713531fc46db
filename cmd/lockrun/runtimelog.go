package main

import (
	"fmt"
	"os"

	"github.com/sirupsen/logrus"

	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/internal/event"
)

// lineFormatter writes a log entry in the same form as an event.
type lineFormatter struct{}

func (lineFormatter) Format(entry *logrus.Entry) ([]byte, error) {
	if entry.Level == logrus.ErrorLevel {
		return []byte("lockrun: " + oneLine(entry.Message) + "\n"), nil
	}
	return []byte("lockrun: " + entry.Level.String() + ": " + oneLine(entry.Message) + "\n"), nil
}

// jsonFormatter escapes the message itself, since an engine decodes it and shows it to its user.
type jsonFormatter struct{ logrus.JSONFormatter }

func (f *jsonFormatter) Format(entry *logrus.Entry) ([]byte, error) {
	entry.Message = oneLine(entry.Message)
	return f.JSONFormatter.Format(entry)
}

// setUpLog directs the OCI runtime's errors and warnings as the global options say. Engines read the last error from the log.
func setUpLog(globals *cli.Call) (toFile bool, err error) {
	path, format, debug := globals.Value("log"), globals.ValueOr("log-format", "text"), globals.Bool("debug")
	logrus.SetFormatter(lineFormatter{})
	if debug {
		logrus.SetLevel(logrus.DebugLevel)
	}
	if format != "text" && format != "json" {
		return false, fmt.Errorf("--log-format %q: want text or json", format)
	}
	if toFile = path != ""; toFile {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
		if err != nil {
			return false, fmt.Errorf("--log: %w", err)
		}
		logrus.SetOutput(file)
	}
	if format == "json" {
		logrus.SetFormatter(&jsonFormatter{})
	} else if toFile || debug {
		logrus.SetFormatter(&logrus.TextFormatter{DisableColors: true})
	}
	logrus.Debugf("lockrun %s %q", version, os.Args[1:])
	return toFile, nil
}

func logWarning(e event.Event) { logrus.Warn(e.Message()) }
