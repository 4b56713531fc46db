package main

import (
	"fmt"
	"os"

	"github.com/sirupsen/logrus"

	"github.com/lockrun/lockrun/internal/event"
)

// logOptions says where the OCI runtime's errors and warnings go. Engines read the last error from the log.
type logOptions struct {
	path, format string
	debug        bool
	// toFile is set once the log is other than stderr.
	toFile bool
}

// lineFormatter writes an entry as [say] does.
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

func (l *logOptions) apply() error {
	logrus.SetFormatter(lineFormatter{})
	if l.debug {
		logrus.SetLevel(logrus.DebugLevel)
	}
	if l.format != "text" && l.format != "json" {
		return fmt.Errorf("--log-format %q: want text or json", l.format)
	}
	if l.path != "" {
		file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
		if err != nil {
			return fmt.Errorf("--log: %w", err)
		}
		logrus.SetOutput(file)
		l.toFile = true
	}
	if l.format == "json" {
		logrus.SetFormatter(&jsonFormatter{})
	} else if l.toFile || l.debug {
		logrus.SetFormatter(&logrus.TextFormatter{DisableColors: true})
	}
	logrus.Debugf("lockrun %s %q", version, os.Args[1:])
	return nil
}

func (l *logOptions) report(err error) {
	logrus.Error(err)
	if l.toFile {
		say.Emit(event.Failure{Err: err})
	}
}
