package main

import (
	"time"

	rmq "github.com/apache/rocketmq-clients/golang/v5"
)

type message struct {
	Topic      string            `json:"topic"`
	Body       []byte            `json:"body"`
	Tag        *string           `json:"tag"`
	Keys       []string          `json:"keys"`
	Properties map[string]string `json:"properties"`
	Group      *string           `json:"group"`
	DeliverAt  int64             `json:"deliver_at"`
	Priority   *int32            `json:"priority"`
	LiteTopic  *string           `json:"lite_topic"`
	ID         string            `json:"id"`
	Attempt    int32             `json:"attempt"`
}

func (m message) build() (*rmq.Message, error) {
	built := &rmq.Message{Topic: m.Topic, Body: m.Body, Tag: m.Tag, LiteTopic: m.LiteTopic}
	built.SetKeys(m.Keys...)
	for name, value := range m.Properties {
		built.AddProperty(name, value)
	}
	if m.Group != nil {
		built.SetMessageGroup(*m.Group)
	}
	if m.DeliverAt != 0 {
		built.SetDelayTimestamp(time.Unix(m.DeliverAt, 0))
	}
	if m.Priority != nil {
		return built, built.SetPriority(*m.Priority)
	}
	return built, nil
}

func describe(view *rmq.MessageView) message {
	m := message{
		Topic:      view.GetTopic(),
		Body:       view.GetBody(),
		Tag:        view.GetTag(),
		Keys:       view.GetKeys(),
		Properties: view.GetProperties(),
		Group:      view.GetMessageGroup(),
		ID:         view.GetMessageId(),
		Attempt:    view.GetDeliveryAttempt(),
	}
	if due := view.GetDeliveryTimestamp(); due != nil {
		m.DeliverAt = due.Unix()
	}
	return m
}
