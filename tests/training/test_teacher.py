"""Self-distillation trains a model against a running average of its own weights."""

import pytest
import torch

import gpt_cli
from gpt_cli.config.schema import OptimConfig
from gpt_cli.data.batches import PADDING
from gpt_cli.training.teacher import TEMPERATURE, Teacher
from tests.samples import assert_same_weights, metrics, random_model


def test_the_teacher_is_a_running_average_and_padding_does_not_count():
    student, average = random_model(), random_model()
    teacher = Teacher(student, OptimConfig(distillation=0.5, teacher_steps=10))
    with torch.no_grad():
        for weight, averaged in zip(student.parameters(), average.parameters(), strict=True):
            weight += 1
            averaged += 0.1
    teacher.update(step=1000)
    ids, targets = torch.tensor([[1, 2, 3]]), torch.tensor([2, 3, PADDING])
    logits, soft_targets = student(ids)[0], (average(ids)[0] / TEMPERATURE).softmax(-1)
    expected = -(soft_targets * logits.log_softmax(-1))[:2].sum()
    torch.testing.assert_close(teacher.distillation_loss(ids, logits, targets), expected)
    assert [teacher.loss_weight(step) for step in (0, 10, 99)] == [0, 0.25, 0.5]


def test_a_distilled_run_differs_and_resumes_exactly(train):
    distilled = {"optim__distillation": 0.8, "optim__teacher_steps": 3, "optim__cooldown": 0}
    distilled |= {"optim__weight_decay": 0}
    whole, broken = train(train__steps=20, **distilled), train(train__steps=10, **distilled)
    gpt_cli.train(broken, {"train.steps": 20}, resume=True)
    assert_same_weights(whole, broken)
    plain = train(train__steps=20, **distilled | {"optim__distillation": 0})
    assert metrics(plain)[-1]["val_loss"] != pytest.approx(metrics(whole)[-1]["val_loss"], abs=0.01)
