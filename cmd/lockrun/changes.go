package main

import "errors"

func changesMain([]string) int { return statusOf(errors.ErrUnsupported) }
